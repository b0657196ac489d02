FROM default
USER root
COPY requirements.txt package.json package-lock.json /opt/interpreter/
WORKDIR /opt/interpreter
# Into the system's Python, so that commands have the libraries too. Compiling every module would take longer than all
# the rest, so only those that the imports load are compiled.
RUN pip install --require-hashes --no-deps --no-compile --no-cache-dir --ignore-installed --progress-bar=off \
        --root-user-action=ignore -r requirements.txt \
    && npm ci --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
    && python3 -c 'import ipykernel.kernelapp, jupyter_client, e2b_charts, openpyxl, requests, seaborn, sklearn.linear_model' \
    && rm -rf /tmp/npm /root/.cache /root/.config
COPY kernel.cjs /opt/interpreter/
COPY kernel.json /usr/local/share/jupyter/kernels/javascript/
