// Linked into the `caffe` tool, which reads no blobs but a net's outputs.
#include "engine/engine.hpp"

__attribute__((constructor)) static void MakeNetsLean() { caffe::SetLeanNets(true); }
