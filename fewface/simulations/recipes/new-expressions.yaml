description: For classes that have no labels yet. Learns the labelled ones, and keeps the rendered prior's detail.
start: rendered
head: ridge
stages:
  # Each turn's teacher is the model as the turn before left it.
  - name: adapt
    rounds: 6
    repeat: 5
    clients: 5
    snapshot: true
    teacher: adapt
    lr: 0.001
    decay: none
    weight_decay: 0.05
    objectives: &objectives
      classifier: {batch: 24}
      consistency: {batch: 40, weight: 3}
    server: {momentum: 0.5}
  - name: settle
    rounds: 10
    clients: 5
    teacher: adapt
    lr: 0.001
    weight_decay: 0.05
    objectives: *objectives
    server: {momentum: 0.5}
