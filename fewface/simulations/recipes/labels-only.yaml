description: The baseline that ignores unlabelled faces.
stages:
  - name: episodes
    rounds: 60
    objectives:
      prototypical: {}
      classifier: {batch: 16}
    server: {momentum: 0.5}
