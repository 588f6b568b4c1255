# Chatcore and PostgreSQL, for an nginx on the host. Set POSTGRES_PASSWORD to letters and digits.
name: chatcore
services:
  chatcore:
    build: { context: .., dockerfile: deploy/Containerfile }
    environment:
      CHATCORE_DATABASE: postgresql://chatcore:${POSTGRES_PASSWORD:?}@database/chatcore
      # The host's connections come from the network's gateway.
      CHATCORE_PROXY: 172.30.86.1
    ports: ["127.0.0.1:7860:7860"]
    volumes: ["state:/state"]
    depends_on: { database: { condition: service_healthy } }
    init: true
    restart: unless-stopped
    stop_grace_period: 90s
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: chatcore
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, --host, 127.0.0.1, --username, chatcore], interval: 5s }
    restart: unless-stopped
networks:
  default: { ipam: { config: [{ subnet: 172.30.86.0/24, gateway: 172.30.86.1 }] } }
volumes: { state: {}, database: {} }
