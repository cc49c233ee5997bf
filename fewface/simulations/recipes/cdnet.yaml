description: CDNet (Zou et al., 2022), cascaded decomposition, then episodes with partial regularisation.
head: cdnet
stages:
  - name: decompose
    rounds: 50
    snapshot: true
    objectives:
      decompose: {batch: 25}
      domain: {batch: 8}
    server: {momentum: 0.5}
  - name: episodes
    rounds: 30
    lr: 0.0005
    teacher: decompose
    objectives:
      cdnet: {}
      domain: {batch: 8}
    server: {momentum: 0.5}
