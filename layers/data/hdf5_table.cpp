#include "data/hdf5_table.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>
#include <tuple>

#include "caffe/common.hpp"

// Prefetching threads read while the main thread opens other files.
#ifndef H5_HAVE_THREADSAFE
#error "HDF5 must be built thread-safe"
#endif

namespace caffe {
namespace {

hid_t OpenFile(const std::string& path) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  LOG_IF(FATAL, file < 0) << "cannot open '" << path << "' as an HDF5 file";
  return file;
}

// Over a network, a page that cannot be read would kill the process without a message.
bool IsLocal(int file) {
  // ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs.
  static const std::set<long> kinds{0xef53,     0x58465342, 0x9123683e,
                                    0x2fc12fc1, 0x01021994, 0x794c7630};
  struct statfs system;
  return fstatfs(file, &system) == 0 && kinds.count(system.f_type);
}

constexpr char kCutShort[] = " were cut short while in use; the same command goes on from here";

// Reading a mapped file past its new end raises SIGBUS, from which a layer cannot go on.
std::atomic<const char*> mapped_start, mapped_end;
struct sigaction usual_bus_action;

void OnBusError(int, siginfo_t* info, void*) {
  const char* address = static_cast<const char*>(info->si_addr);
  if (address < mapped_start || address >= mapped_end) {
    sigaction(SIGBUS, &usual_bus_action, nullptr);  // The access is tried again, and goes there.
    return;
  }
  for (const char* text : {"Error: the cached features", kCutShort, "\n"}) {
    if (write(STDERR_FILENO, text, strlen(text)) < 0) break;
  }
  _exit(1);
}

void ExplainBusErrorsIn(const void* start, size_t bytes) {
  mapped_start = static_cast<const char*>(start);
  mapped_end = mapped_start + bytes;
  static const bool handled [[maybe_unused]] = [] {
    struct sigaction action = {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGBUS, &action, &usual_bus_action) == 0;
  }();
}

}  // namespace

Hdf5Table::Hdf5Table(const std::string& path, const std::string& name)
    : description_("dataset '" + name + "' of " + path) {
  const hid_t file = OpenFile(path);
  dataset_ = H5Dopen2(file, name.c_str(), H5P_DEFAULT);
  H5Fclose(file);  // HDF5 keeps it open for as long as the dataset is.
  LOG_IF(FATAL, dataset_ < 0) << "there is no " << description_;
  const hid_t space = H5Dget_space(dataset_);
  shape_.resize(H5Sget_simple_extent_ndims(space));
  H5Sget_simple_extent_dims(space, shape_.data(), nullptr);
  H5Sclose(space);
  type_ = H5Dget_type(dataset_);
  OpenRawFile(path);
}

void Hdf5Table::OpenRawFile(const std::string& path) {
  const hid_t creation = H5Dget_create_plist(dataset_);
  char name[PATH_MAX] = {};
  off_t offset;
  if (H5Pget_external_count(creation) == 1 &&
      H5Pget_external(creation, 0, sizeof(name) - 1, name, &offset, nullptr) >= 0 && offset == 0) {
    raw_file_ = open(name, O_RDONLY | O_CLOEXEC);
  } else if (const haddr_t start = H5Dget_offset(dataset_); start != HADDR_UNDEF) {
    raw_file_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    raw_start_ = start;
  }
  H5Pclose(creation);
  row_bytes_ = H5Tget_size(type_);
  for (int axis = 1; axis < shape_.size(); ++axis) row_bytes_ *= shape_[axis];
}

Hdf5Table::~Hdf5Table() {
  if (raw_file_ >= 0) close(raw_file_);
  H5Tclose(type_);
  H5Dclose(dataset_);
}

bool Hdf5Table::Exists(const std::string& path, const std::string& name) {
  const hid_t file = OpenFile(path);
  const bool exists = H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0;
  H5Fclose(file);
  return exists;
}

void Hdf5Table::ReadRows(hsize_t first, hsize_t count, hid_t type, void* out) const {
  const ssize_t bytes = count * row_bytes_;
  if (raw_file_ >= 0) {  // HDF5 would give zeros for what the file lacks.
    struct stat file;
    const off_t start = raw_start_ + first * row_bytes_;
    if (holds(type) && pread(raw_file_, out, bytes, start) == bytes) return;
    LOG_IF(FATAL, fstat(raw_file_, &file) != 0 || file.st_size < start + bytes)
        << "the rows of " << description_ << kCutShort;
  }
  std::vector<hsize_t> start(shape_.size(), 0), extent = shape_;
  start[0] = first;
  extent[0] = count;
  const hid_t in_file = H5Dget_space(dataset_);
  H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr);
  const hid_t in_memory = H5Screate_simple(extent.size(), extent.data(), nullptr);
  const herr_t status = H5Dread(dataset_, type, in_memory, in_file, H5P_DEFAULT, out);
  H5Sclose(in_memory);
  H5Sclose(in_file);
  LOG_IF(FATAL, status < 0) << "cannot read row " << first << " of " << description_;
}

std::shared_ptr<const void> Hdf5Table::Map(hid_t type) const {
  constexpr size_t kMostBytes = size_t(1) << 29;  // Rows that were read count as our memory.
  const size_t bytes = raw_start_ + shape_[0] * row_bytes_;
  struct stat file;
  if (!IsLocal(raw_file_) || !holds(type) || bytes > kMostBytes || fstat(raw_file_, &file) != 0 ||
      file.st_size < bytes || raw_start_ % H5Tget_size(type) != 0) {
    return nullptr;
  }
  // The last mapping is kept: a pace is so short that faulting its pages in would double its time.
  static std::mutex turns;
  static std::tuple<dev_t, ino_t, size_t> last_file;
  static std::shared_ptr<const void> last;
  const std::lock_guard lock(turns);
  const std::tuple wanted(file.st_dev, file.st_ino, bytes);
  if (wanted != last_file) {
    void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, raw_file_, 0);
    if (start == MAP_FAILED) return nullptr;
    last.reset(start, [bytes](void* memory) { munmap(memory, bytes); });
    last_file = wanted;
    ExplainBusErrorsIn(start, bytes);
  }
  return {last, static_cast<const char*>(last.get()) + raw_start_};
}

std::vector<double> Hdf5Table::ReadColumn(hsize_t rows) const {
  LOG_IF(FATAL, shape_ != std::vector<hsize_t>{rows} && shape_ != std::vector<hsize_t>({rows, 1}))
      << description_ << " must hold one number for each of the " << rows << " samples";
  std::vector<double> column(rows);
  ReadRows(0, rows, H5T_NATIVE_DOUBLE, column.data());
  const auto bad = std::find_if_not(column.begin(), column.end(),
                                    [](double value) { return std::isfinite(value); });
  LOG_IF(FATAL, bad != column.end())
      << "row " << bad - column.begin() << " of " << description_ << " is " << *bad;
  return column;
}

}  // namespace caffe
