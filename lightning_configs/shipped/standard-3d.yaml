# The default model for z-stacks: the weights of `best-3d`, with a shorter solve and one view.
# The shipped file has no training of its own. The rate and the steps serve `piddpm fit`, which starts from nothing.
extends: best-3d
weights_of: best-3d
model:
  init_args:
    solver_iterations: 13
    views: 1
    learning_rate: 0.002
trainer:
  max_steps: 13000
