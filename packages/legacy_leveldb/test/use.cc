#include <leveldb/db.h>

#include <iostream>
#include <string>

// A LevelDB that was built without Snappy cannot read other sites' databases.
int main() {
  leveldb::Options options;
  options.create_if_missing = true;
  leveldb::DB *db;
  if (!leveldb::DB::Open(options, "database", &db).ok()) return 1;
  db->Put(leveldb::WriteOptions(), "key", std::string(100000, 'x'));
  db->CompactRange(nullptr, nullptr);

  std::string value;
  db->Get(leveldb::ReadOptions(), "key", &value);
  const leveldb::Range all("a", "z");
  uint64_t bytes;
  db->GetApproximateSizes(&all, 1, &bytes);
  std::cout << "length=" << value.size() << " compressed=" << (bytes > 0 && bytes < 50000) << "\n";
  delete db;
}
