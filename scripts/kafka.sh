#!/bin/sh
# Runs Apache Kafka on the loopback address, in the foreground, for tests and trials.
# It needs Java 17 or later, and Maven the first time, to get the jars.
#
#   scripts/kafka.sh [PORT [FOLDER [CONTROLLER_PORT]]]    defaults: 9092, .cache/kafka/data, PORT + 1
#   scripts/kafka.sh --cluster [PORT [FOLDER]]            three brokers, on PORT, PORT + 2 and PORT + 4
#   scripts/kafka.sh --get                                only get the jars
#
# KAFKA_PROPERTIES holds further broker settings, one a line, which override those below.
# KAFKA_NODE and KAFKA_VOTERS (ID@HOST:PORT,...) make the broker one node of a cluster.
set -eu

version=4.4.0
cache=$(cd "$(dirname "$0")/.." && pwd)/.cache/kafka
jars=$cache/$version

need() {
    command -v "$1" >/dev/null || { echo "Kafka needs $2: install it, so that $1 is on PATH." >&2; exit 1; }
}

if [ ! -d "$jars" ]; then
    need mvn Maven
    echo "Getting Kafka $version through Maven." >&2
    mkdir -p "$cache"
    draft=$(mktemp -d "$cache/draft.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    cat >"$draft/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tapsplit</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
POM
    mvn --quiet --batch-mode --file "$draft/pom.xml" -DoutputDirectory="$draft/$version" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
    # The rename is atomic, so nobody sees half of the jars. It fails if another run got there first.
    mv "$draft/$version" "$cache" 2>/dev/null || [ -d "$jars" ]
    rm -rf "$draft"
fi
[ "${1:-}" = --get ] && exit

need java "Java 17"
if [ "${1:-}" = --cluster ]; then
    port=${2:-9092}
    export KAFKA_VOTERS="1@127.0.0.1:$((port + 1)),2@127.0.0.1:$((port + 3)),3@127.0.0.1:$((port + 5))"
    brokers=
    trap 'kill $brokers 2>/dev/null; wait' INT TERM
    for node in 1 2 3; do
        KAFKA_NODE=$node "$0" $((port + 2 * node - 2)) "${3:-$cache/cluster}/$node" &
        brokers="$brokers $!"
    done
    wait
    exit
fi

port=${1:-9092}
folder=${2:-$cache/data}
controller=${3:-$((port + 1))}
voters=${KAFKA_VOTERS:-1@127.0.0.1:$controller}
nodes=$(echo "$voters" | awk -F, '{ print NF }')
mkdir -p "$folder"
cat >"$folder/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=${KAFKA_NODE:-1}
controller.quorum.voters=$voters
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
log.dirs=$folder/logs
auto.create.topics.enable=false
offsets.topic.replication.factor=$nodes
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
${KAFKA_PROPERTIES:-}
PROPERTIES

set -- -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$jars/*"
if [ ! -f "$folder/logs/meta.properties" ]; then
    java "$@" kafka.tools.StorageTool format --cluster-id dGFwc3BsaXQta2Fma2EtMQ --config "$folder/server.properties" >&2
fi
echo "Kafka is starting on 127.0.0.1:$port, with its data in $folder." >&2
exec java "$@" kafka.Kafka "$folder/server.properties"
