# The default image of tasks: Python, pip and what a framework's wheels load.
# Where this base cannot be pulled, evaltide makes one from Debian's packages, with PACKAGES already in it.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN PACKAGES="ca-certificates libgomp1 make python-is-python3 python3 python3-pip python3-setuptools python3-venv python3-wheel"; \
    if ! dpkg -s ${PACKAGES} >/dev/null 2>&1; then \
        apt-get update && \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${PACKAGES} && \
        rm -rf /var/lib/apt/lists/*; \
    fi

ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
