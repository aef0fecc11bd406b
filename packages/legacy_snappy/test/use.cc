#include <snappy.h>

#include <iostream>
#include <string>

int main() {
  const std::string text(1000, 'x');
  std::string packed, restored;
  snappy::Compress(text.data(), text.size(), &packed);
  snappy::Uncompress(packed.data(), packed.size(), &restored);
  std::cout << "smaller=" << (packed.size() < 100) << " restored=" << (restored == text) << "\n";
}
