// Makes a graph's name mean the graph that was put last, behind a proxy whose replicas share
// nothing.
//
// A lookup asks every replica in service for the name, picks the latest put, and removes the name
// from the other replicas. A put ends with a lookup, so a client that calls the old replica gets
// NOT_FOUND and looks the name up too.
//
// A replica that is out of service during a put keeps the old graph. So a client trusts a name's
// place only for a lease, which is shorter than the proxy takes to give up on a silent replica. To
// renew the lease it reads the proxy's epoch, which changes whenever a replica leaves or rejoins,
// and it repeats the lookup only after a change. A call that was sent without a known place has its
// answer checked against a lookup.
//
// On a lone server, these functions send nothing once a response has shown that there is no proxy.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "clients/cpp/channel.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// Looks up the name or hash in `call.op`, tells the channel's Home, and returns whether any replica
// has it. That is false on a lone server.
absl::StatusOr<bool> LookUpGraph(Channel& channel, const Call& call, Clock::time_point deadline);

// Removes the name from every replica but `keeper`, where it has just been put.
absl::Status ClaimName(Channel& channel, const std::string& name, const std::string& keeper,
                       Clock::time_point deadline);

// Whether a call that began at `start` has to wait for RenewLease.
bool LeaseHasExpired(Channel& channel, const std::string& name, Clock::time_point start);

// Does nothing unless the name has a place whose lease has expired.
absl::Status RenewLease(Channel& channel, const std::string& name, Clock::time_point deadline);

// Whether the call goes to a replica that is known to have the right graph. If not, and it turns
// out to have run a graph, its answer needs CheckAnswer.
bool IsPlaced(Channel& channel, const Call& call);

// Whether a lookup may cure this failure. A replaced graph can refuse its successor's inputs.
bool MayHaveMissedGraph(const absl::Status& failure, bool was_placed);

// NOT_FOUND if the call ran the graph `hash`, and its name now belongs to another graph.
absl::Status CheckAnswer(Channel& channel, const Call& call, const std::string& hash,
                         Clock::time_point deadline);

// NOT_FOUND if the call's handle and its graph are known to be on different replicas.
absl::Status CheckHandleIsWithGraph(Channel& channel, const Call& call);

// The graphs of all replicas. Each is listed once, with the names whose latest put it is.
absl::StatusOr<std::vector<v1::GraphInfo>> ListAllGraphs(Channel& channel,
                                                         Clock::time_point deadline);

}  // namespace opkiln::inline client
