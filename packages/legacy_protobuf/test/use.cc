#include <iostream>

#include "point.pb.h"

int main() {
  Point sent, received;
  sent.set_x(3);
  sent.set_name("three");
  received.ParseFromString(sent.SerializeAsString());
  std::cout << "x=" << received.x() << " name=" << received.name() << "\n";
}
