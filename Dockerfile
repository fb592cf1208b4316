# Builds the same files and settings as `make image`, for those who prefer a container engine.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN make image VERSION="$VERSION" ARCH="${TARGETARCH:-$(go env GOARCH)}" && mv dist/*/ /programs

FROM scratch
COPY --from=build /programs/ /
ENV PATH=/
ENTRYPOINT ["/agent"]
