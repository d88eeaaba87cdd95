# Adapts the shipped model to your specimens and optics, in a few minutes on a CPU.
#   piddpm fit --config finetune --data.images SHARP --data.microscope '{na: 1.4, emission_nm: 520, pixel_um: 0.065}'
model:
  class_path: piddpm.modules.PIDDPM
  init_args:
    start_from: standard
    predicts: clean
    wiener_levels: [0.3, 0.03, 0.003, 0.0003]
    nu: 0.02
    schedule: {shift: 0.3}
    sampling: {steps: 1, guidance: 3.2}
    final_time_share: 0.8
    good_enough: 0.003
    learning_rate: 0.001
data:
  generated: 0
  augment: false
  validation_images: 16
trainer:
  max_steps: 1500
  val_check_interval: 500
