// The reading of the machine's and the container's limits, from made-up files.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "platform/os.h"

namespace keel::core::test {
namespace {

class Limits : public testing::Test {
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

TEST_F(Limits, FreeMemoryIsTheLeastThatTheMachineAndAnyGroupAboveHaveLeft) {
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_EQ(os::free_memory(root), 1000 * 1024);
  write("sys/fs/cgroup/pod/memory.max", "9000\n");
  write("sys/fs/cgroup/pod/memory.current", "5000\n");
  EXPECT_EQ(os::free_memory(root), 4000);
  write("sys/fs/cgroup/pod/memory.stat", "anon 4000\ninactive_file 700\nactive_file 300\n");
  EXPECT_EQ(os::free_memory(root), 5000);
}

TEST_F(Limits, FreeMemoryFindsAVersion1LimitAtTheContainersRoot) {
  write("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  EXPECT_EQ(os::free_memory(root), 7000);
}

TEST_F(Limits, CoresAreNoMoreThanAnyGroupsQuota) {
  const int all = os::available_cores(root);
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(os::available_cores(root), all);
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(os::available_cores(root), std::min(all, 2));
  write("sys/fs/cgroup/pod/cpu.max", "20000 100000\n");
  EXPECT_EQ(os::available_cores(root), 1);
}

TEST_F(Limits, CoresFollowAVersion1Quota) {
  const int all = os::available_cores(root);
  write("proc/self/cgroup", "6:cpuset:/docker/a\n5:cpu,cpuacct:/docker/a\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(os::available_cores(root), all);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(os::available_cores(root), 1);
}

}  // namespace
}  // namespace keel::core::test
