# The defaults are sized for a few CPU cores.
rules:
  # Networks this small gain little from more threads, which on a busy machine wait for each other.
  - when: {agent: [planet_sac, sac], images: false}
    set: {threads: 1}
