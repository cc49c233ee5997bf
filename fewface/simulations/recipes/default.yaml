description: From the rendered prior, episodes on the labelled faces, and pseudo-labels and self-supervision on the rest.
start: rendered
stages:
  - name: labels  # gives the teacher something to say
    rounds: 10
    clients: 5
    steps: 6
    decay: none
    weight_decay: 0.05
    objectives:
      classifier: &classifier {batch: 16, gather: 2}
      prototypical: &episodes {way: 5, shot: 1, query: 1, weight: 0.25}
      warp: &warp {batch: 4, weight: 0.25, strength: 0.7}
    server: {momentum: 0.5}
  - name: together
    rounds: 70
    clients: 5
    steps: 6
    weight_decay: 0.05
    snapshot: true
    objectives:
      classifier: *classifier
      prototypical: *episodes
      warp: *warp
      pseudo_labels: {batch: 64, gather: 2}
    server: {momentum: 0.5}
  - name: shares  # the bias learns which classes are common
    rounds: 10
    steps: 4
    optimiser: sgd
    lr: 0.5
    decay: none
    weight_decay: 0
    train: [classifier.bias]
    teacher: together
    objectives:
      pseudo_labels: {balance: 0.4, temperature: 1, strength: 0, contrast: 0}
    server: {momentum: 0.5}
