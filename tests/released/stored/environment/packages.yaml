# Included by spack.yaml, so a plan has its digest too.
packages:
  all: {target: [x86_64]}
