// Runs one of Caffe's tools, whose main is compiled as ToolMain, so that an error does not abort.
#include <exception>
#include <iostream>

int ToolMain(int argc, char** argv);

int main(int argc, char** argv) {
  try {
    return ToolMain(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}
