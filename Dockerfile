FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY plugins plugins
# Every dependency has a wheel for amd64 and arm64, so no compiler is needed.
RUN python -m pip install --no-cache-dir --only-binary=:all: --ignore-installed --prefix=/install '.[kubelet,otlp]'

FROM python:3.11-slim
COPY --from=build /install /usr/local
# The base image has no bytecode for the standard library, and the root is read-only when we run.
RUN python -m compileall -q -x 'site-packages|test|lib2to3|idlelib|tkinter|turtle' /usr/local/lib
USER 65534:65534
EXPOSE 19400
ENTRYPOINT ["gpucollect"]
CMD ["serve", "--web.listen-address=:19400"]
