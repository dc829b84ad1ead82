package treadle;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The functions of treadle_jni.c. A shrinker must keep this class and {@link Sink} as they are. */
final class Native {
  static {
    System.loadLibrary("treadle_jni");
  }

  interface Sink {
    void accept(byte[] text);
  }

  private Native() {}

  static byte[] bytes(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static String text(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }

  /** For text that C would cut at a zero. */
  static String withoutZero(String text, String what) {
    if (text.indexOf('\0') >= 0) throw new TreadleException(what + " cannot hold U+0000");
    return text;
  }

  static void fail(byte[] message) {
    throw new TreadleException(text(message));
  }

  static native long load(byte[] names, ByteBuffer[] buffers, byte[] device, int context, int threads, long library);

  static native void freeModel(long model);

  static native byte[] device(long model);

  static native void defaults(long model, double[] into);

  static native long createChat(long model, byte[] system);

  static native void freeChat(long chat);

  static native void reset(long chat);

  static native int send(long chat, byte[] message, int maxTokens, float temperature, int topK, float topP, float minP,
      float repeatPenalty, long seed, long cancellation, Sink sink);

  static native long createCancellation();

  static native void freeCancellation(long cancellation);

  static native void cancel(long cancellation);
}
