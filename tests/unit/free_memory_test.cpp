// The default budget's reading of the machine's and the container's limits, from made-up files.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "base/os.h"

namespace keel::core::test {
namespace {

class FreeMemory : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(root.data()));
    write("proc/meminfo", "MemTotal: 4000 kB\nMemAvailable: 1000 kB\n");
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const char* text) const {
    const std::filesystem::path path = root + '/' + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  std::string root = testing::TempDir() + "keel-XXXXXX";
};

TEST_F(FreeMemory, IsTheLeastThatTheMachineAndAnyGroupAboveHaveLeft) {
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_EQ(os::free_memory(root), 1000 * 1024);
  write("sys/fs/cgroup/pod/memory.max", "9000\n");
  write("sys/fs/cgroup/pod/memory.current", "5000\n");
  EXPECT_EQ(os::free_memory(root), 4000);
  write("sys/fs/cgroup/pod/memory.stat", "anon 4000\ninactive_file 700\nactive_file 300\n");
  EXPECT_EQ(os::free_memory(root), 5000);
}

TEST_F(FreeMemory, FindsAVersion1LimitAtTheContainersRoot) {
  write("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  EXPECT_EQ(os::free_memory(root), 7000);
}

}  // namespace
}  // namespace keel::core::test
