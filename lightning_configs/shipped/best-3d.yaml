# The model for z-stacks with --preset best: a fourth stage, on a longer solve, and seen in eight ways.
extends: standard-3d-aligned
starts_from: standard-3d-aligned
model:
  init_args:
    solver_iterations: 27
    views: 8
    learning_rate: 0.0006
data:
  seed: 3
trainer:
  max_steps: 4000
