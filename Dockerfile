FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/chatkeep \
    && /opt/chatkeep/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM python:3.11-slim
RUN useradd --uid 10001 chatkeep && install --directory --owner chatkeep --mode 700 /data
COPY --from=build /opt/chatkeep /opt/chatkeep
ENV PATH=/opt/chatkeep/bin:$PATH \
    CHATKEEP_DB=/data/chatkeep.db \
    CHATKEEP_HOST=0.0.0.0 \
    CHATKEEP_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# http.client, because urllib would send a loopback request to a configured proxy.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CHATKEEP_PORT']), timeout=4); c.request('GET', '/health/ready'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["chatkeep"]
CMD ["serve"]
