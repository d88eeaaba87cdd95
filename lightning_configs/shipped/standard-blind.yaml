# The model for images without optics.
extends: standard-base
starts_from: standard-base
model:
  init_args:
    learning_rate: 0.001
data:
  conditions: {guess_error: 0.22}
trainer:
  max_steps: 5000
