description: One model from clients with classes, action units or valence; a teacher fills in what each lacks.
start: rendered
stages:
  - name: teacher
    rounds: 40
    clients: 5
    steps: 6
    weight_decay: 0.05
    snapshot: true
    objectives:
      multitask: {batch: 32, strength: 0.5}
    server: {momentum: 0.5}
  - name: student
    rounds: 20
    clients: 5
    steps: 6
    weight_decay: 0.05
    teacher: teacher
    objectives:
      multitask: {batch: 32, strength: 0.5, fill_in: 0.5}
    server: {momentum: 0.5}
