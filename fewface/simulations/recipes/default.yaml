description: From the rendered prior, episodes and warp prediction, then pseudo-labels and contrast on every face.
start: rendered
aggregation: {weight_cap: 1}  # or the largest clients would pull the class shares their way
stages:
  - name: labels  # gives the teacher something to say
    rounds: 20
    clients: 5
    steps: 6
    decay: none
    weight_decay: 0.05
    objectives:
      classifier: {batch: 16, gather: 2}
      prototypical: {way: 5, shot: 1, query: 1, weight: 0.25}
      warp: {batch: 4, weight: 0.1, strength: 0.7}
    server: {momentum: 0.5}
  - name: together
    rounds: 270
    clients: 5
    steps: 6
    weight_decay: 0.05
    snapshot: true
    objectives:
      classifier: {batch: 16, gather: 2}
      pseudo_labels: {batch: 64, gather: 2}
    server: {momentum: 0.5}
  - name: shares  # the classifier's bias learns which classes are common
    rounds: 10
    steps: 4
    optimiser: sgd
    lr: 0.5
    decay: none
    weight_decay: 0
    train: [classifier.bias]
    teacher: together
    objectives:
      pseudo_labels: {balance: 0.3, temperature: 1, strength: 0, contrast: 0}
    server: {momentum: 0.5}
