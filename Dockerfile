# The submission image, after `auxnav export CHECKPOINT`:
#     docker build --build-arg EDITION=multion-2021 --tag mine:1 .
# The training image, with all of auxnav:
#     docker build --target training --tag auxnav:training .
# An export contains a copy of this file, with its own defaults for EDITION, BASE and EXPORT.
ARG EDITION=pointnav-2019
ARG BASE=
ARG EXPORT=build/submission
# Ubuntu 26.04 has Python 3.14.
ARG TRAINING_BASE=docker.io/nvidia/cuda:13.3.1-runtime-ubuntu26.04

FROM ${TRAINING_BASE} AS training
# torch.compile needs a C compiler.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends gcc python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && /usr/bin/python3 -c "import sys; assert sys.version_info >= (3, 14), 'TRAINING_BASE needs Python 3.14'"
# The dependencies have their own layer, so that a source change does not download torch again.
COPY pyproject.toml constraints.txt /opt/kit/
RUN /usr/bin/python3 -m venv /opt/venv && cd /opt/kit \
    && /opt/venv/bin/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*project['dependencies'], *project['optional-dependencies']['cuda'], sep='\n')" > requirements.txt \
    && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
# Each directory is named, so that no layer contains an export. auxnav/ has symlinks to the others.
COPY LICENSE README.md Dockerfile /opt/kit/
COPY agent /opt/kit/agent
COPY auxnav /opt/kit/auxnav
COPY configs /opt/kit/configs
COPY local_eval /opt/kit/local_eval
COPY submission /opt/kit/submission
COPY training /opt/kit/training
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/kit
# Mount a directory at /work, which receives data/, runs/ and the compiled kernels.
ENV PATH=/opt/venv/bin:$PATH AUXNAV_CACHE=/work/.cache/auxnav
WORKDIR /work
CMD ["auxnav", "--help"]

# The 2019 organizers pass their own command, which activates `habitat` and runs submission.sh.
FROM ${BASE:-docker.io/fairembodied/habitat-challenge:latest} AS pointnav-2019
WORKDIR /

# EvalAI evaluates these two remotely. A local run sets AGENT_EVALUATION_TYPE=local.
FROM ${BASE:-docker.io/fairembodied/habitat-challenge:testing_2020_habitat_base_docker} AS pointnav-2020
WORKDIR /
ENV AGENT_EVALUATION_TYPE=remote TRACK_CONFIG_FILE=/challenge_pointnav2020.local.rgbd.yaml
CMD ["/bin/bash", "-c", "source activate habitat && export PYTHONPATH=/evalai-remote-evaluation:$PYTHONPATH CHALLENGE_CONFIG_FILE=$TRACK_CONFIG_FILE && bash submission.sh"]

FROM ${BASE:-docker.io/fairembodied/habitat-challenge:testing_2021_habitat_base_docker} AS pointnav-2021
WORKDIR /
ENV AGENT_EVALUATION_TYPE=remote TRACK_CONFIG_FILE=/challenge_pointnav2021.local.rgbd.yaml
CMD ["/bin/bash", "-c", "source activate habitat && export PYTHONPATH=/evalai-remote-evaluation:$PYTHONPATH CHALLENGE_CONFIG_FILE=$TRACK_CONFIG_FILE && bash submission.sh"]

FROM ${BASE:-docker.io/saimwani/multion-chal:challenge_starter} AS multion-2021
WORKDIR /multion-chal-starter
CMD ["/bin/bash", "-c", "source activate habitat && bash submit.sh"]

FROM ${BASE:-docker.io/soniaraychau/multion-challenge:starter_v2} AS multion-2022
WORKDIR /multion-chal-starter
ENV TRACK_CONFIG_FILE=/multion-chal-starter/configs/multinav_cyl.yaml
CMD ["/bin/bash", "-c", "source activate habitat && export CHALLENGE_CONFIG_FILE=$TRACK_CONFIG_FILE && bash submit.sh"]

# podman 4.3 ignores the default of EDITION when it selects the stages to build.
FROM ${EDITION:-pointnav-2019} AS submission
ARG EXPORT
# onnxruntime is installed in /opt/auxnav, so the base image's own packages are unchanged.
COPY ${EXPORT}/runtime/install.py /opt/auxnav/
RUN ["/bin/bash", "-c", "source activate habitat && PYTHONDONTWRITEBYTECODE=1 python /opt/auxnav/install.py"]
COPY ${EXPORT}/runtime/ /opt/auxnav/auxnav_runtime/
COPY ${EXPORT}/agent/ /opt/auxnav/agent/
COPY ${EXPORT}/entry/ ./
ARG EDITION
ARG BASE
RUN ["/bin/bash", "-c", "source activate habitat && PYTHONPATH=/opt/auxnav python -B -m auxnav_runtime.verify /opt/auxnav/agent \"$EDITION\""]
LABEL auxnav.format="1" auxnav.edition="${EDITION}" auxnav.base="${BASE}"
