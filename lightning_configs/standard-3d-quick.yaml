# The shipped `standard-3d`: the weights of `best-3d`, with a shorter solve and one view. It trains no further.
#   piddpm fit --config standard-3d --config standard-3d-aligned --config best-3d --config standard-3d-quick --ckpt_path BEST_3D/last.ckpt
model:
  init_args:
    solver_iterations: 13
    views: 1
