# With --ckpt_path, turns a finished run of `best-3d` into one of `standard-3d`. It trains no further.
extends: standard-3d
model:
  init_args:
    learning_rate: 0.0006
trainer:
  max_steps: 4000
