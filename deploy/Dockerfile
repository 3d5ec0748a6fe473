# Build from the project's root:  docker build --file deploy/Dockerfile --tag tapsplit .
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir "uv==0.14.0"
WORKDIR /source
COPY . .
ENV UV_PROJECT_ENVIRONMENT=/opt/tapsplit UV_COMPILE_BYTECODE=1
RUN uv sync --frozen --no-default-groups --no-editable --no-cache

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home tapsplit && install -d -o tapsplit -g tapsplit -m 700 /data /erasures
COPY --from=build /opt/tapsplit /opt/tapsplit
ENV PATH=/opt/tapsplit/bin:$PATH TAPSPLIT_DATA=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["tapsplit"]
CMD ["serve", "--host", "0.0.0.0"]
