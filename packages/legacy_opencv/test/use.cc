#include <iostream>
#include <opencv2/opencv.hpp>
#include <string>
#include <vector>

// The size and shade of a grey image that was saved, read again and halved.
static std::string through(const char *format) {
  std::vector<uchar> file;
  cv::imencode(format, cv::Mat(8, 16, CV_8UC1, cv::Scalar(100)), file);
  cv::Mat half;
  cv::resize(cv::imdecode(file, cv::IMREAD_GRAYSCALE), half, cv::Size(), 0.5, 0.5);
  return cv::format("%dx%d:%d", half.cols, half.rows, half.at<uchar>(0, 0));
}

int main() { std::cout << "jpeg=" << through(".jpg") << " png=" << through(".png") << "\n"; }
