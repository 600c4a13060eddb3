# The service and the command. docs/guides/run-in-production.md says how to run it.
FROM node:22-bookworm-slim AS build
WORKDIR /source
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm ci --omit=dev --ignore-scripts

FROM node:22-bookworm-slim
WORKDIR /opt/warmstart
COPY --from=build /source/package.json ./
COPY --from=build /source/node_modules node_modules
COPY --from=build /source/migrations migrations
COPY --from=build /source/dist dist
RUN ln -s /opt/warmstart/dist/warmstart.js /usr/local/bin/warmstart \
    && install -d -o node -g node /var/lib/warmstart

# The image's `node` user, by number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /var/lib/warmstart
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["node", "-e", "fetch('http://127.0.0.1:8787/healthz').then((reply) => process.exit(reply.ok ? 0 : 1))"]
ENTRYPOINT ["warmstart"]
CMD ["serve", "--host", "0.0.0.0"]
