#include "platform/file_cache.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace keel::core::test {
namespace {

namespace fs = std::filesystem;

class CacheOnDisk : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  static fs::path new_folder() {
    std::string name = fs::temp_directory_path() / "keel-XXXXXX";
    return mkdtemp(name.data());
  }
  fs::path only_file() const { return *fs::directory_iterator(folder); }

  const fs::path root = new_folder();
  const fs::path folder = root / "caches/keel";
  FileCache cache{folder};
};

TEST_F(CacheOnDisk, AnotherProcessFindsAValueInAPrivateFolder) {
  EXPECT_EQ(cache.read("key"), std::nullopt);
  cache.write("key", "value");
  EXPECT_EQ(FileCache(folder).read("key"), "value");
  EXPECT_EQ(cache.read("another"), std::nullopt);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(CacheOnDisk, ADamagedValueIsMissingUntilItIsWrittenAgain) {
  cache.write("key", "value");
  for (const uintmax_t size : {0, 7, 12, 14}) {
    fs::resize_file(only_file(), size);
    EXPECT_EQ(cache.read("key"), std::nullopt) << size;
    cache.write("key", "value");
    EXPECT_EQ(cache.read("key"), "value");
  }
}

TEST_F(CacheOnDisk, AFileThatOthersMayWriteIsNotRead) {
  cache.write("key", "value");
  fs::permissions(only_file(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(CacheOnDisk, AFolderThatCannotBeMadeKeepsNothing) {
  std::ofstream(root / "caches") << "a file";
  cache.write("key", "value");
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(CacheOnDisk, ItKeepsToItsCapacityAndRemovesOnlyItsOwnFiles) {
  constexpr int64_t kCapacity = 1 << 20;
  fs::create_directories(folder);
  std::ofstream(folder / "notes.txt") << "the user's";
  FileCache small(folder, kCapacity);
  const std::string value(kCapacity / 40, 'x');
  for (int key = 0; key < 100; ++key) small.write(std::to_string(key), value);
  uintmax_t bytes = 0;
  for (const auto& file : fs::directory_iterator(folder)) bytes += file.file_size();
  EXPECT_LE(bytes, kCapacity);
  EXPECT_EQ(small.read("0"), std::nullopt);
  EXPECT_EQ(small.read("99"), value);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

}  // namespace
}  // namespace keel::core::test
