# Chatkeep with PostgreSQL. See docs/deploy.md.
services:
  chatkeep:
    build: .
    environment:
      CHATKEEP_DB: postgresql://chatkeep@postgres/chatkeep
      # Kept out of the URL, so that it needs no percent-encoding.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 35s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: chatkeep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens only on its Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=chatkeep]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  postgres:
