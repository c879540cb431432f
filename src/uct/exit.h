#pragma once

#include "base/alarm.h"
#include "peer/event_loop.h"

// UCP has its async thread watch an idle interface's event descriptor. If that becomes readable
// after libucs's destructor has run, the thread aborts the process. It watches for one event only,
// so an exiting process has that event happen before the destructor.

namespace zipc::uct {

// For an alarm that an interface gives to UCX.
Subscription fire_at_exit(const Alarm& alarm);

// Fires those alarms, and waits briefly until the async thread has seen them.
void fire_alarms_for_exit();

}  // namespace zipc::uct
