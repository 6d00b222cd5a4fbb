# Warms in one stage and serves in the next. From the folder that has your serve.py and requirements.txt:
#
#   docker build --file MAGICC/deploy/Dockerfile --build-context magicc=MAGICC .
#
# MAGICC is a checkout of magicc. A build has no GPU, so this is for a CPU model, built on the kind of CPU that serves.
ARG BASE=python:3.12-slim

# --build-context replaces this stage. Without it the build fails here, and pulls no stranger's image of that name.
FROM scratch AS magicc

FROM ${BASE} AS base
# Inductor needs a C++ compiler even with a warm cache.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
RUN --mount=from=magicc,target=/src/magicc,rw pip install --no-cache-dir /src/magicc
COPY . .

FROM base AS warm
# A bundle serves one thread count, and a build sees all the cores of its host.
ARG THREADS=4
# It must send its requests and exit.
ARG WARM_COMMAND="python serve.py"
RUN OMP_NUM_THREADS="$THREADS" magicc warm --out dist/image -- sh -c "$WARM_COMMAND"

FROM base AS serve
RUN useradd --create-home service
COPY --from=warm --chown=service /app/dist/image /bundle
USER service
ENTRYPOINT ["magicc", "run", "--bundle", "/bundle", "--"]
CMD ["python", "serve.py"]
