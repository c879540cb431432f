#include "heap/free_pages.h"

#include <gtest/gtest.h>

#include <random>

namespace zipc::test {
namespace {

using heap::Bitmap;
using heap::FreePages;
using heap::Pages;

TEST(FreePages, AgreeWithAListOfFlagsAfterEveryStep)
{
    for (const std::size_t size : {1, 64, 65, 700, 4096}) {
        std::mt19937 random(size);
        std::vector<Bitmap::Word> words(FreePages::words_for(size));
        std::vector<FreePages::Runs> tree(2 * words.size());
        FreePages pages({words.data(), words.size()}, tree.data());
        std::vector<char> is_free(size);
        const auto any_run = [&] {
            const std::size_t first = random() % size;
            return Pages{first,
                         random() % (1 + std::min(size - first, std::size_t{2} << random() % 9))};
        };
        for (int step = 0; step < 1000; ++step) {
            const Pages changed = any_run();
            const bool frees = random() % 2 == 0;
            frees ? pages.add(changed) : pages.remove(changed);
            std::fill_n(&is_free[changed.first], changed.count, frees);

            const std::size_t count = 1 + any_run().count;
            const std::size_t lowest =
                std::search_n(is_free.begin(), is_free.end(), count, 1) - is_free.begin();
            ASSERT_EQ(pages.first_fit(count).value_or(Pages{size, 0}).first, lowest) << step;

            const Pages asked = any_run();
            const char* begin = is_free.data() + asked.first;
            const char* end = begin + asked.count;
            const auto last =
                std::find(std::reverse_iterator(end), std::reverse_iterator(begin), frees);
            ASSERT_EQ(pages.bits().count(asked), std::count(begin, end, 1));
            ASSERT_EQ(pages.bits().find(frees, asked),
                      std::find(begin, end, frees) - is_free.data());
            ASSERT_EQ(pages.bits().find_last(frees, asked), last.base() - is_free.data());
        }
    }
}

}  // namespace
}  // namespace zipc::test
