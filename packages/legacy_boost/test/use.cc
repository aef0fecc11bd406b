#include <boost/filesystem/path.hpp>
#include <boost/thread/thread.hpp>
#include <iostream>
#include <string>

int main() {
  std::string found;
  boost::thread([&] { found = boost::filesystem::path("net.prototxt").extension().string(); })
      .join();
  std::cout << "extension=" << found << "\n";
}
