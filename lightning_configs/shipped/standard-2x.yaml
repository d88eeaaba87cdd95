# The model for --upscale 2.
extends: standard
starts_from: standard
model:
  init_args:
    start_from: standard  # The shipped file, for `piddpm fit` alone.
    upscale: 2
    sampling: {steps: 1, guidance: 1.6}
    learning_rate: 0.001
data:
  conditions: {cutoff: [0.16, 2.4], aligned: 0.65, softened: 0.12}
  patch: 96
  batch_size: 12
  validation_images: 32
trainer:
  max_steps: 5000
