// Read-only access to the rows of one HDF5 dataset.
#pragma once

#include <hdf5.h>

#include <memory>
#include <string>
#include <vector>

namespace caffe {

class Hdf5Table {
 public:
  Hdf5Table(const std::string& path, const std::string& name);
  Hdf5Table(const Hdf5Table&) = delete;
  ~Hdf5Table();

  static bool Exists(const std::string& path, const std::string& name);

  const std::vector<hsize_t>& shape() const { return shape_; }
  bool holds(hid_t type) const { return H5Tequal(type_, type) > 0; }

  // Reads `count` rows from `first` on, converted to `type`. Any thread may call it.
  void ReadRows(hsize_t first, hsize_t count, hid_t type, void* out) const;
  // All rows, if they are stored as `type` in one piece, in a small local file. Or else null.
  std::shared_ptr<const void> Map(hid_t type) const;
  // The whole of a dataset with one number in each of `rows` rows.
  std::vector<double> ReadColumn(hsize_t rows) const;

 private:
  void OpenRawFile(const std::string& path);

  const std::string description_;
  hid_t dataset_, type_;
  // A dataset in one piece is read straight from its file, since HDF5 is slow for single rows.
  int raw_file_ = -1;
  size_t raw_start_ = 0, row_bytes_ = 0;
  std::vector<hsize_t> shape_;
};

}  // namespace caffe
