# The paper's second stage: the first stage's weights, on photographs mixed with BioSR.
#   piddpm fit --config pi_ddpm --config paper_size --config stage2_biosr --model.start_from STAGE_1/last.ckpt
data:
  folders:
    - {path: data/imagenet/train, layout: imagenet}
    - {path: data/BioSR, layout: biosr}
  generated: 0
  conditions: {na: [0.4, 1.0], emission_nm: [450, 550], confocal: 0.5}
