"""One Caffe net: its recipe, its starting weights, its training and its scores."""
