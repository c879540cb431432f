#pragma once

namespace zipc::soak {

// Drops the lines that a peer's going, or a forbidden kernel path, rightly causes.
void hide_expected_logs();

}  // namespace zipc::soak
