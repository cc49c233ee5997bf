description: Makes the bundled `starter`, from FER+ votes and the action units of rendered faces.
data_name: FER+ (train split), and faces rendered from ICT-FaceKit
encoder: medium
classes: [anger, contempt, disgust, fear, happiness, neutral, sadness, surprise]
partition: {by: central}
stages:
  - name: wide
    rounds: 38
    steps: 500
    optimiser: muon
    lr: 0.004
    warmup: 0.01
    weight_decay: 0.1
    objectives:
      votes: {batch: 108, strength: 1.0, oversample: 0.3, balance: 0, gather: 2}
      units: {batch: 20, strength: 0.8, weight: 0.5}
  - name: mixed  # by now it knows its training faces, so they are blended
    rounds: 54
    steps: 500
    optimiser: muon
    lr: 0.004
    warmup: 0.01
    weight_decay: 0.1
    objectives:
      votes: {batch: 176, strength: 1.1, oversample: 0.3, balance: 0, gather: 1, mix: 0.5}
      units: {batch: 16, strength: 0.8, weight: 0.3}
  - name: close  # milder views, and labels that put a rendered smile where a real one lies
    rounds: 6
    steps: 400
    optimiser: muon
    lr: 0.001
    warmup: 0.05
    weight_decay: 0.1
    objectives:
      votes: {batch: 56, strength: 0.7, oversample: 0.3, balance: 0, gather: 2}
      classifier: {batch: 32, strength: 0.7, balance: 0.3, gather: 2}
      units: {batch: 32, strength: 0.6, weight: 1}
      facs:  # without it, the units of a real face at rest read 1 or 2
        batch: 16
        strength: 0.7
        weight: 0.1
        anchor: 5
        prototypes: {happiness: [6, 12, 25], surprise: [1, 2, 5, 25, 26], fear: [1, 2, 4, 5, 20, 25], anger: [4, 7, 24], disgust: [9, 10, 17]}
