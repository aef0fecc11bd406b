# A current facility to start from, after ABCI 3.0: H200 nodes, InfiniBand and PBS.
# One group a toolkit; `stackops apply` adds and retires such groups.
spack:
  include:
    - $STACKOPS_ROOT/site-config/solver-cut.yaml

  repos:
    abci: $STACKOPS_ROOT/spack_repo/abci

  specs:
    # What all three toolkits accept: the system's where it fits (Rocky 9 has 11), else built first.
    - group: gcc
      specs:
        - gcc@8:13 languages=c,c++,fortran

    - group: no-cuda
      needs: [gcc]
      override: &built-with-that-gcc
        packages:
          c: {require: ["gcc@8:13"]}
          cxx: {require: ["gcc@8:13"]}
          fortran: {require: ["gcc@8:13"]}
      specs:
        - openmpi@4.1.8 ~cuda fabrics=ucx
        - openmpi@5.0.11 ~cuda fabrics=ucx
        - mvapich2@2.3.7-1 ~cuda

    - group: cuda-12.6.1
      needs: [gcc]
      override: *built-with-that-gcc
      specs:
        - cuda@=12.6.1
        - cudnn@9.13.0 ^cuda@=12.6.1
        - nccl@2.28.3-1 cuda_arch=90 ^cuda@=12.6.1
        - openmpi@4.1.8 +cuda fabrics=ucx ^cuda@=12.6.1
        - openmpi@5.0.11 +cuda fabrics=ucx ^cuda@=12.6.1
        - mvapich2@2.3.7-1 +cuda cuda_arch=90 ^cuda@=12.6.1
        - stackops-checks ^cuda@=12.6.1

    - group: cuda-12.9.1
      needs: [gcc]
      override: *built-with-that-gcc
      specs:
        - cuda@=12.9.1
        - cudnn@9.13.0 ^cuda@=12.9.1
        - nccl@2.28.3-1 cuda_arch=90 ^cuda@=12.9.1
        - openmpi@4.1.8 +cuda fabrics=ucx ^cuda@=12.9.1
        - openmpi@5.0.11 +cuda fabrics=ucx ^cuda@=12.9.1
        - mvapich2@2.3.7-1 +cuda cuda_arch=90 ^cuda@=12.9.1
        - stackops-checks ^cuda@=12.9.1

    # MVAPICH2 does not build with CUDA 13.
    - group: cuda-13.0.1
      needs: [gcc]
      override: *built-with-that-gcc
      specs:
        - cuda@=13.0.1
        - cudnn@9.13.0 ^cuda@=13.0.1
        - nccl@2.28.3-1 cuda_arch=90 ^cuda@=13.0.1
        - openmpi@4.1.8 +cuda fabrics=ucx ^cuda@=13.0.1
        - openmpi@5.0.11 +cuda fabrics=ucx ^cuda@=13.0.1
        - stackops-checks ^cuda@=13.0.1

  packages:
    all:
      # Runs on login and compute nodes alike; these libraries choose vector code as they run.
      require: [target=x86_64_v3]
    # mpirun starts ranks through PBS if the build host has it, and else through ssh. To insist
    # on PBS, change `prefer` to `require`.
    openmpi:
      prefer: [schedulers=tm]
    pbs-tm:
      require: [+found]

  concretizer:
    unify: when_possible
    targets:
      granularity: generic

  view: false
