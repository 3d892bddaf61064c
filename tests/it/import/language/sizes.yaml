small: &small {cpu: 2, memory: 4}
large:
  <<: *small
  memory: 16
