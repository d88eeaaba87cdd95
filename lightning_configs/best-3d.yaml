# The shipped model for z-stacks with --preset best: a fourth stage, on a longer solve, and seen in eight ways.
#   piddpm fit --config standard-3d --config standard-3d-aligned --config best-3d --model.start_from STAGE_3/last.ckpt --data.images FOLDER
model:
  init_args:
    solver_iterations: 27
    views: 8
    learning_rate: 0.0006
data:
  seed: 3
trainer:
  max_steps: 4000
