# The shipped model for images without optics, as changes to `standard`, whose weights it starts from.
#   piddpm fit --config standard --config standard-blind --data.images FOLDER_OF_SHARP_IMAGES
model:
  init_args:
    start_from: standard
    learning_rate: 0.001
data:
  conditions: {guess_error: 0.22}
trainer:
  max_steps: 5000
