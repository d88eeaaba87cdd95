# The shipped model for images without optics, as changes to the first stage of `standard`.
#   piddpm fit --config standard --config standard-blind --model.start_from STAGE_1/last.ckpt --data.images FOLDER
model:
  init_args:
    learning_rate: 0.001
data:
  conditions: {guess_error: 0.22}
trainer:
  max_steps: 5000
