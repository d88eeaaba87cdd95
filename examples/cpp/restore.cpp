// Restores one frame with a file from `piddpm export --whole-sampler`. Frames are raw float32 counts, row by row.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace fs = std::filesystem;

// Make the session once, and call this for each frame, from any thread.
Ort::Value restore(Ort::Session& session, std::vector<float>& counts, int64_t height, int64_t width) {
  const std::array<int64_t, 4> shape{1, 1, height, width};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto frame = Ort::Value::CreateTensor(memory, counts.data(), counts.size(), shape.data(), shape.size());
  const char* input = "frame";
  const char* output = "image";  // "std" is each pixel's standard deviation.
  return std::move(session.Run(Ort::RunOptions{}, &input, &frame, 1, &output, 1).front());
}

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("usage: restore MODEL.onnx HEIGHT WIDTH IN.f32 OUT.f32");
  const int64_t height = std::stoi(argv[2]), width = std::stoi(argv[3]);
  if (height < 5 || width < 5) throw std::runtime_error("a frame needs at least 5 pixels a side");
  if (fs::file_size(argv[4]) != sizeof(float) * height * width)
    throw std::runtime_error("the input does not hold HEIGHT x WIDTH float32 values");
  if (fs::exists(argv[5])) throw std::runtime_error("the output already exists");

  std::vector<float> counts(height * width);
  if (!std::ifstream(argv[4], std::ios::binary).read(reinterpret_cast<char*>(counts.data()), sizeof(float) * counts.size()))
    throw std::runtime_error("the input cannot be read");

  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, fs::path(argv[1]).c_str(), Ort::SessionOptions{});
  const Ort::Value image = restore(session, counts, height, width);

  std::ofstream file(argv[5], std::ios::binary);
  const size_t pixels = image.GetTensorTypeAndShapeInfo().GetElementCount();  // Four times as many from a 2x model.
  if (!file.write(reinterpret_cast<const char*>(image.GetTensorData<float>()), sizeof(float) * pixels).flush())
    throw std::runtime_error("the output cannot be written");
} catch (const std::exception& error) {
  std::cerr << "restore: " << error.what() << '\n';
  return 1;
}
