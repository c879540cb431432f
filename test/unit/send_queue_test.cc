#include "uct/send_queue.h"
#include "support/completion.h"
#include "support/fixture.h"

#include <deque>
#include <random>

namespace zipc::test {
namespace {

using uct::WorkIndex;
using uct::WorkKind;

// The host transport's entries are plain, and the GPU transport's own something.
struct PlainWork {
    std::uint64_t value;
};
struct OwningWork {
    std::uint64_t value = 0;
    std::unique_ptr<int> owned = std::make_unique<int>();
};

template <typename Work>
class SendQueueOf : public testing::Test {
protected:
    // Gives the index of its first piece.
    WorkIndex post(std::size_t pieces, uct_completion_t* done)
    {
        const WorkIndex first = queue_.posted();
        queue_.reserve(pieces);
        for (; pieces != 0; --pieces) {
            const std::uint64_t value = raw(queue_.posted());
            (pieces == 1 ? queue_.post(WorkKind::operation, done) : queue_.post(WorkKind::piece))
                .value = value;
        }
        return first;
    }

    void complete_all()
    {
        queue_.issue(queue_.unissued());
        while (!queue_.empty()) {
            queue_.complete_oldest();
        }
    }

    uct::SendQueue<Work> queue_;
};
using KindsOfWork = testing::Types<PlainWork, OwningWork>;
TYPED_TEST_SUITE(SendQueueOf, KindsOfWork);

TYPED_TEST(SendQueueOf, OperationEndsOnceWithTheFailureOfAnyPiece)
{
    CountedCompletion failed;
    CountedCompletion next;
    this->queue_.fail(this->post(3, &failed) + 1, UCS_ERR_INVALID_ADDR);
    this->post(2, &next);
    this->complete_all();
    EXPECT_TRUE(failed.came_once_with(UCS_ERR_INVALID_ADDR));
    EXPECT_TRUE(next.came_once_with(UCS_OK));
    EXPECT_FALSE(this->queue_.has_unreported());
}

TYPED_TEST(SendQueueOf, FailureWithNoCompletionGoesToTheNextFlushAlone)
{
    std::array<CountedCompletion, 2> flushes;
    this->queue_.fail(this->post(2, nullptr), UCS_ERR_INVALID_PARAM);
    for (CountedCompletion& flush : flushes) {
        this->queue_.post(WorkKind::flush, &flush);
    }
    this->complete_all();
    EXPECT_TRUE(flushes[0].came_once_with(UCS_ERR_INVALID_PARAM));
    EXPECT_TRUE(flushes[1].came_once_with(UCS_OK));
}

TYPED_TEST(SendQueueOf, KeepsItsInvariantAndItsOrderThroughAnySteps)
{
    auto& queue = this->queue_;
    std::mt19937 random(1);
    std::deque<CountedCompletion> endings;
    for (unsigned step = 0; step < 4000; ++step) {
        const std::size_t under_way = raw(queue.issued()) - raw(queue.completed());
        switch (random() % 5) {
        case 0:
            this->post(1 + random() % 9, &endings.emplace_back());
            break;
        case 1:
            EXPECT_EQ(queue.retract(this->post(1 + random() % 3, nullptr)), UCS_OK);
            break;
        case 2:
            queue.issue(random() % (queue.unissued() + 1));
            break;
        case 3:
            queue.retry_from(queue.completed() + random() % (under_way + 1));
            break;
        default:
            for (std::size_t count = random() % (under_way + 1); count != 0; --count) {
                ASSERT_EQ(queue[queue.completed()].value, raw(queue.completed()));
                queue.complete_oldest();
            }
        }
        ASSERT_TRUE(queue.holds_invariant()) << step;
    }
    this->complete_all();
    for (const CountedCompletion& ending : endings) {
        ASSERT_TRUE(ending.came_once_with(UCS_OK));
    }
}

}  // namespace
}  // namespace zipc::test
