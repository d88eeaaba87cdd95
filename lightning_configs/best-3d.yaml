# The shipped model for z-stacks with --preset best: `standard-3d` after a longer solve, and seen in eight ways.
#   piddpm fit --config standard-3d --config standard-3d-aligned --config best-3d --data.images FOLDER
model:
  init_args:
    start_from: standard-3d
    solver_iterations: 27
    views: 8
    learning_rate: 0.0006
data:
  seed: 3
trainer:
  max_steps: 4000
