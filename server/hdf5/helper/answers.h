#pragma once

namespace tensorslice::hdf5 {

// Answers the server's questions, until one of them fails or the server has gone.
void AnswerQuestions();

}  // namespace tensorslice::hdf5
