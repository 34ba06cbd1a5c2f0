# From the root of the repository:
#   docker build -f examples/service/Dockerfile -t lastcall-example:0.1.0 .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /service ./examples/service

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /service /service
USER 65532:65532
EXPOSE 8080
# The list form starts no shell, so SIGTERM reaches the service.
ENTRYPOINT ["/service"]
